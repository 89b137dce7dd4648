"""The step that pushes the node-control image under `image.repository`."""

from monok8s.base.documents import Document
from monok8s_pulumi.build import aptproxy, nodecontrol


class PushRequest(Document, frozen=True, kw_only=True):
    # Its tag changes with the source, which makes the step run again.
    image: str
    apt_proxy: str = ""


def node_control(request: PushRequest) -> str:
    aptproxy.use(request.apt_proxy)
    return nodecontrol.push(request.image)
