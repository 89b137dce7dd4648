"""Holds `image.aptProxy` for all builds of this process, which serves only one stack."""

_chosen = ""


def use(proxy: str) -> None:
    global _chosen
    _chosen = proxy


def variables(proxy: str | None = None) -> dict[str, str]:
    """The proxy as apt's environment. As a build argument, Docker keeps it out of cache keys and images."""
    proxy = _chosen if proxy is None else proxy
    return {"http_proxy": f"http://{proxy}"} if proxy else {}


def assignments() -> list[str]:
    return [f"{name}={value}" for name, value in variables().items()]
