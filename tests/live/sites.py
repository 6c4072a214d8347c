"""Pools that are sites of other pools, each on a host of its own."""

import contextlib

from tests.live.rig import Lab, until

EVERYONE = 'users = { "*" = "guest" }\n'


class Grid:
    def __init__(self, root, network, **settings):
        self._root, self._network, self._stack = root, network, contextlib.ExitStack()
        self.top = self.pool("top", **settings)

    def pool(self, name, **settings):
        host = self._network.host()
        pool = Lab(self._root / name, f"{host.address}:0", host.named(name), **settings)
        pool.name, pool.host = name, host
        return self._stack.enter_context(contextlib.closing(pool))

    def site(self, name, terms=EVERYONE, *, under=None, cpus=(2,)):
        site = self.pool(name)
        for number, count in enumerate(cpus, 1):
            site.join(f"{name}{number}", cpus=count)
        link(site, under or self.top, terms)
        until(lambda: site.upstream.nodes()[name]["Cpus"] == sum(cpus))
        return site

    def close(self):
        self._stack.close()


def link(site, upstream, terms=EVERYONE):
    site.upstream, site.site_token = upstream, upstream.token("--site", site.name)
    set_terms(site, terms)
    until(lambda: site.name in upstream.nodes())


def set_terms(site, terms=EVERYONE):
    site.reload(f'[upstream]\ntoken = "{site.site_token}"\n{terms}')


def cut(site):
    site.host.drop(f"ip saddr {site.upstream.host.address}")
    site.upstream.host.drop(f"ip saddr {site.host.address}")


def mend(site):
    site.host.drop()
    site.upstream.host.drop()
