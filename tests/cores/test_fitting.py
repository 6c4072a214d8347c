"""What is worked out node by node costs no more than matching does, and gains nobody anything."""

from qyard.model.messages import Assign, Offer
from qyard.scheduling.effects import Send
from qyard.scheduling.rules import Rules, Terms
from tests.cores.instant import InstantPool
from tests.cores.pool import Pool
from tests.cores.test_costly_expressions import HEAVY, calls_in_first_steps
from tests.simulation.users import part


class Watched(InstantPool):
    def __init__(self):
        super().__init__()
        self._sent = []

    def step(self, event):
        effects = super().step(event)
        self._sent += (effect.message for effect in effects if isinstance(effect, Send))
        return effects

    def sent(self, kind):
        return [message for message in self._sent if isinstance(message, kind)]

    def attempts(self):
        return [attempt for assign in self.sent(Assign) for attempt in assign.attempts]


def test_an_array_is_one_shape_although_it_reads_the_node_and_its_past():
    pool = Watched()
    for memory in (1_000, 3_000):
        pool.add_node(4, memory, ad=f'[Name = "n{memory}"; Memory = {memory}]')
    formulas = {"memory": "TARGET.Memory / 2 + NumJobStarts"}
    pool.submit(part(1, 1_000_000, formulas=formulas, references=("$$(Name)", "$$(Memory)")))
    pool.finish(100)
    assert len({offer.shape for offer in pool.sent(Offer)}) == 1
    given = {(a.claim["memory"], *a.matched.values()) for a in pool.attempts()}
    assert given == {(500, "n1000", "500"), (1_500, "n3000", "1500")}


def test_many_costly_references_cost_about_as_much_as_one():
    def costly(count):
        references = tuple(f"$$([A39 + {number}])" for number in range(count))
        return calls_in_first_steps(1, part(1, attrs=HEAVY["attrs"], references=references))

    assert costly(100) < 2.5 * costly(1)


def test_a_job_can_avoid_the_node_on_which_it_failed():
    pool = Pool()
    for name in "ab":
        pool.join(name)
    avoiding = {"requirements": "TARGET.Name =!= MY.LastRemoteHost", "rank": 'TARGET.Name == "a"'}
    pool.users.submit(part(20_000, failing_percent=100, retries=3, **avoiding))
    pool.wait(120_000)
    assert [run.host.name for run in pool.runs()] == list("abab")


def test_naming_a_group_with_more_weight_helps_only_its_members():
    def share_of_ann(**memberships):
        pool = InstantPool()
        groups = {"rich": Terms(weight=9), "poor": Terms()}
        pool.step(Rules(1 << 40, True, groups=groups, group_of={"ann": "poor"}, **memberships))
        pool.add_node(10)
        ann = pool.submit(part(1, 9_999, attrs={"AccountingGroup": '"group_rich.bob"'}))
        pool.submit(part(1, 9_999), owner="bob")
        pool.finish(1_000)
        return len(ann.states["done"]) / 1_000

    assert 0.45 < share_of_ann() < 0.55
    assert 0.85 < share_of_ann(other_groups_of={"ann": ("rich",)}) < 0.95
