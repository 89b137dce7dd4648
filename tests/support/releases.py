"""A release as its root describes it, with no files behind it."""

from monok8s.model.release import Image, ReleaseInfo
from monok8s_pulumi.workstation import boards
from support.build import mono

VPP_BOARD = str(mono.vpp_board())


def with_images(*names, board="lab"):
    images = {f"preload:{name}": Image(name=name, content_name=f"content-of-{name}", archive="") for name in names}
    return ReleaseInfo(id="v1.34.3+cccccccc", board=boards.find(board).board, images=images)
