"""The first member listens and says where at the manager. The others ask there, and call it."""

import contextlib
import ipaddress
import select
import socket
import time
from collections.abc import Sequence

import msgspec
import psutil
from msgspec.structs import replace

from qyard.model.attempts import Member
from qyard.runner.gang.link import Link
from qyard.runner.gang.loop import Loop
from qyard.runner.gang.messages import Go, Here, Message, Seat
from qyard.runner.tether import Wait
from qyard.wire import rendezvous
from qyard.wire.addresses import Address, is_loopback

CONNECT_WITHIN_S = 1.5
PROVE_WITHIN_S = 10
REACH_WITHIN_S = 30
SOONEST_ASKING_S, LATEST_ASKING_S = 0.01, 1.0
MAX_STRANGERS = 64  # Connections that have proved nothing, beyond one for each member.
MAX_ADDRESSES = 16


class NotMetError(Exception):
    pass


class Meeting:
    def __init__(
        self, member: Member, seat: Seat, managers: Sequence[Address], loop: Loop, wait: Wait
    ) -> None:
        self.links: dict[int, Link] = {}  # By the other end's rank.
        self.early: list[tuple[Link, Message | None]] = []  # What came right behind the `Go`.
        self._member, self._seat, self._managers = member, seat, managers
        self._loop, self._wait = loop, wait
        self._seats = {0: seat}
        self._strangers: list[Link] = []
        self._go: Go | None = None
        self._began, self._limit_s = time.monotonic(), 0.0

    def hold(self, limit_s: float) -> Go:
        self._limit_s = limit_s
        try:
            return self._attend() if self._member.rank else self._preside()
        except OSError as error:
            raise NotMetError(f"its members cannot meet: {error.strerror or error}") from None
        finally:
            for link in self._strangers:
                link.close()

    def _preside(self) -> Go:
        size, addresses = len(self._member.hosts), self._own_addresses()
        with contextlib.ExitStack() as stack:
            listener = stack.enter_context(_listen(addresses))
            stack.callback(self._loop.forget, listener.fileno())
            self._loop.watch(listener.fileno(), select.EPOLLIN, lambda: self._accept(listener))
            card = msgspec.msgpack.encode((addresses, port := listener.getsockname()[1]))
            post_at = 0.0
            while len(self._seats) < size:
                if time.monotonic() >= post_at:  # Again and again, since qm keeps it in memory.
                    self._ask(card)
                    post_at = time.monotonic() + LATEST_ASKING_S
                self._pause(post_at - time.monotonic())
                while self._strangers and _is_overdue(self._strangers[0]):
                    self._strangers.pop(0).close()
            with _listen(addresses) as spare:
                port = spare.getsockname()[1]
        # A member on this machine can reach any of its addresses, so the others' word counts.
        links = sorted(self.links.values(), key=lambda link: link.ours == link.theirs)
        own = links[0].ours if links else addresses[0]
        self._seats[0] = replace(self._seat, address=own)
        for link in links:
            address = own if link.ours == link.theirs else link.theirs
            self._seats[link.rank] = replace(self._seats[link.rank], address=address)
        go = Go(tuple(self._seats[rank] for rank in range(size)), port)
        for link in links:
            link.send(go)
        return go

    def _accept(self, listener: socket.socket) -> None:
        with contextlib.suppress(OSError), contextlib.ExitStack() as unless_used:
            sock = unless_used.enter_context(listener.accept()[0])
            link = Link(sock, self._loop, self._member.secret, self._greet, calling=False)
            unless_used.pop_all()
            self._strangers.append(link)
        if len(self._strangers) > MAX_STRANGERS + len(self._member.hosts):
            self._strangers.pop(0).close()

    def _greet(self, link: Link, message: Message | None) -> None:
        if link not in self._strangers:
            name = self._member.hosts[link.rank]
            raise NotMetError(f"its member {link.rank} on {name} left before all had met")
        self._strangers.remove(link)
        is_awaited = isinstance(message, Here) and message.rank not in self._seats
        if isinstance(message, Here) and is_awaited and 0 < message.rank < len(self._member.hosts):
            link.rank, self.links[message.rank] = message.rank, link
            self._seats[message.rank] = message.seat
        else:
            link.close()

    def _attend(self) -> Go:
        first, pause_s, give_up_at = self._member.hosts[0], SOONEST_ASKING_S, None
        while not self.links:
            if card := self._ask(b""):
                addresses, port = msgspec.msgpack.decode(card, type=tuple[list[str], int])
                if any(self._call((address, port)) for address in addresses):
                    break
                if time.monotonic() > (give_up_at := give_up_at or _in(REACH_WITHIN_S)):
                    where = f"port {port} of {', '.join(addresses)}"
                    own = self._member.hosts[self._member.rank]
                    raise NotMetError(f"{own} cannot reach its first member on {first}, at {where}")
            self._pause(pause_s := min(2 * pause_s, LATEST_ASKING_S))
        self.links[0].send(Here(self._member.rank, self._seat))
        while self._go is None:
            if not self.links[0].is_open:
                raise NotMetError(f"its first member on {first} left before all had met")
            self._pause(LATEST_ASKING_S)
        return self._go

    def _call(self, address: Address) -> bool:
        self._pause(0)
        try:
            with contextlib.ExitStack() as unless_used:
                sock = socket.create_connection(address, CONNECT_WITHIN_S)
                unless_used.enter_context(sock)
                link = Link(sock, self._loop, self._member.secret, self._await_go, calling=True)
                unless_used.pop_all()
        except OSError:
            return False
        self._strangers.append(link)
        while link.is_open and not link.is_sealed and not _is_overdue(link):
            self._pause(LATEST_ASKING_S)
        self._strangers.remove(link)
        if link.is_open and link.is_sealed:
            self.links[0] = link
        else:
            link.close()
        return bool(self.links)

    def _await_go(self, link: Link, message: Message | None) -> None:
        if isinstance(message, Go):
            self._go = message
        elif self._go:
            self.early.append((link, message))

    def _ask(self, card: bytes) -> bytes:
        """The card that the manager has. While it is away there is none."""
        member = self._member
        for address in self._managers:
            self._pause(0)
            with (
                contextlib.suppress(OSError),
                socket.create_connection(address, CONNECT_WITHIN_S) as sock,
                sock.makefile("rb") as answer,
            ):
                sock.sendall(rendezvous.request(member, card))
                if (word := answer.read(1)) == rendezvous.UNKNOWN:
                    raise NotMetError("its attempt was over before all of its members had met")
                if word:
                    size = min(int.from_bytes(answer.read(4)), rendezvous.MAX_CARD_BYTES)
                    return rendezvous.open_card(member.secret, answer.read(size))
        return b""

    def _pause(self, longest_s: float) -> None:
        if time.monotonic() > self._began + self._limit_s:
            raise NotMetError(f"its members did not all meet within {self._limit_s / 60:.0f} min")
        if self._wait(max(0, longest_s), self._loop.descriptor):
            self._loop.turn()

    def _own_addresses(self) -> list[str]:
        """The likeliest first: those by which it reaches the manager."""
        if all(is_loopback(host) for host, _ in self._managers):
            return ["127.0.0.1"]
        found = []
        for manager in self._managers:
            with contextlib.suppress(OSError):
                family, _, _, _, target = socket.getaddrinfo(*manager, type=socket.SOCK_DGRAM)[0]
                with socket.socket(family, socket.SOCK_DGRAM) as probe:
                    probe.connect(target)  # This sends nothing.
                    found.append(probe.getsockname()[0])
        every = [one for entries in psutil.net_if_addrs().values() for one in entries]
        for family in (socket.AF_INET, socket.AF_INET6):
            found += (one.address for one in every if one.family == family)
        parsed = map(ipaddress.ip_address, dict.fromkeys(found))
        usable = [str(one) for one in parsed if not (one.is_loopback or one.is_link_local)]
        return usable[:MAX_ADDRESSES] or ["127.0.0.1"]


def _listen(addresses: list[str]) -> socket.socket:
    if any(":" in address for address in addresses):
        listener = socket.create_server(("", 0), family=socket.AF_INET6, dualstack_ipv6=True)
    else:
        listener = socket.create_server((addresses[0] * is_loopback(addresses[0]), 0))
    listener.listen(socket.SOMAXCONN)
    listener.setblocking(False)
    return listener


def _in(seconds: float) -> float:
    return time.monotonic() + seconds


def _is_overdue(link: Link) -> bool:
    return time.monotonic() > link.made_at + PROVE_WITHIN_S
