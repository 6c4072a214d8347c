"""A lab whose node root has started, so that jobs run as the real users who submit them."""

import os

from tests.live.accounts import UIDS
from tests.live.rig import Lab


class Campus(Lab):
    def __init__(self, accounts, **settings):
        self.accounts, self._members = accounts, {}
        super().__init__(accounts.directory(), prefix=accounts.as_root, drops_root=True, **settings)

    def share(self, name, *words, **options):
        return self.join(name, *words, shared=True, **options)

    def member(self, name):
        """That account at a shell, with a token of its own."""
        if name not in self._members:
            user = self._members[name] = self.accounts.user(name)
            token = user.cwd.parent / "token"
            self.token("--user", name).rename(token)
            os.chown(token, UIDS[name], UIDS[name])
            user.env["QYARD_POOL"] = str(token)
        return self._members[name]

    def tidy(self):
        for user in self._members.values():
            user.end_started()
        self.qs("cancel", "--where", "true")

    def close(self):
        try:
            super().close()
        finally:
            for user in self._members.values():
                user.close()
