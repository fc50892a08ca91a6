"""The one way to the API server, for the daemon, the kubectl plugin and the Python client. It behaves as kubectl does.

`kubeconfig` and `address` say where the server is, `credentials` says who we are, `client` sends the requests, and
`watch` follows a node's objects. Every failure is an ApiError.

`client` and `watch` import aiohttp, which takes 10 MiB, so the daemon imports them only when it needs them. The
`kubernetes` package would take 17 MiB more, and it carries on anonymously when a credential plugin fails.

This package also runs on laptops, so nothing here may need Linux.
"""
