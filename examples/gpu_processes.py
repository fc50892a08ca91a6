"""Adds the namespace, pod and container to each line of a list of GPU processes.

    nvidia-smi --query-compute-apps=pid,used_memory --format=csv | python gpu_processes.py

Run both on the node, or in a pod with hostPID, so that they see the node's PIDs.
"""

import csv
import sys

from podresources_agent.client import AgentError, Client, NotFoundError


def labels(client: Client, pid: str) -> list[str]:
    """Return the three labels, which are empty if the process has ended or is in no pod."""
    try:
        found = client.get(pid=int(pid))
    except (NotFoundError, ValueError) as error:  # For a PID that it cannot see, nvidia-smi prints "[N/A]".
        print(f"PID {pid}: {error}", file=sys.stderr)
        return ["", "", ""]
    return [found.pod.namespace, found.pod.name, found.container]


def main() -> None:
    rows = filter(None, csv.reader(sys.stdin, skipinitialspace=True))
    if "pid" not in (header := next(rows, [])):
        sys.exit("expected CSV with a header and a column named pid, as nvidia-smi prints with --format=csv")
    output = csv.writer(sys.stdout, lineterminator="\n")
    output.writerow([*header, "namespace", "pod", "container"])
    with Client() as client:
        for row in rows:
            pid = dict(zip(header, row, strict=False)).get("pid", "")
            output.writerow([*row, *labels(client, pid)])


if __name__ == "__main__":
    try:
        main()
    except AgentError as error:
        sys.exit(str(error))
