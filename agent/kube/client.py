"""The Kubernetes client, imported without `requests` and `websocket`, which take 5 MiB that the agent never uses.

Only `kubernetes.stream` and the renewal of an OIDC token need them, and both still load them when asked.
"""

import importlib
import sys
from types import SimpleNamespace
from typing import Any

__all__ = ["Configuration", "RESTClientObject", "config"]


def _oauth_session(*args: Any, **options: Any) -> Any:
    return importlib.import_module("requests_oauthlib").OAuth2Session(*args, **options)


_PUT_OFF: dict[str, Any] = {
    "kubernetes.stream": SimpleNamespace(),
    "requests_oauthlib": SimpleNamespace(OAuth2Session=_oauth_session),
}
_stand_ins = {name: module for name, module in _PUT_OFF.items() if name not in sys.modules}
sys.modules.update(_stand_ins)
try:
    from kubernetes import config
    from kubernetes.client.configuration import Configuration
    from kubernetes.client.rest import RESTClientObject
finally:
    for _name in _stand_ins:
        del sys.modules[_name]
