"""Asks a rejected pod's node what would let such a pod in now."""

from google.protobuf.json_format import MessageToDict

from podresources_agent.cli.manifests.workload import Spec, Workload
from podresources_agent.cli.room.asking import Premises
from podresources_agent.cli.room.outcome import Outcome
from podresources_agent.cli.room.survey import RoomSurvey, cluster_view
from podresources_agent.cli.targets.answers import NoAnswerError
from podresources_agent.cli.targets.target import Target
from podresources_agent.cli.why.asking import Assumptions, Explained, Reply
from podresources_agent.client import AgentError
from podresources_agent.model.rejections import ALLOCATION_REASONS


def remedy_now(target: Target, explained: Explained, assumptions: Assumptions) -> Outcome | str | None:
    """Returns None where moving pods is beside the point, and a text if the node cannot say."""
    reply, rejection = explained.reply, explained.reply.rejection
    is_plugins_fault = reply.finding == Reply.EXPLAINED and not reply.HasField("fit")
    is_about_room = rejection.reason in ("", *ALLOCATION_REASONS) or rejection.reason.startswith("OutOf")
    if is_plugins_fault or reply.finding == Reply.MODEL_DISAGREES or not (is_about_room and rejection.HasField("spec")):
        return None
    # Moving one of a workload's replicas to admit another would gain nothing, so the search needs to know them.
    kind, _, name = next((each for each in rejection.workloads[::-1] if "CronJob/" not in each), "").partition("/")
    # The pod got as far as this node, so the node's taints were not in its way.
    spec: Spec = {**MessageToDict(rejection.spec), "tolerations": [{"operator": "Exists"}]}
    workload = Workload("", (spec,), kind=kind, name=name, namespace=rejection.namespace or "default")
    try:
        target = target.only(explained.node)
        premises = Premises(**assumptions, view=cluster_view(target))
        survey = RoomSurvey(target, [workload], premises, make_room=True, is_one_more=True)
        return survey.findings(target.ask_again([""], survey.replies)).outcomes[0]
    except (AgentError, NoAnswerError, ValueError) as error:
        return str(error)
