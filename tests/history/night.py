"""One night in a small cluster, in which each kind of thing that history records happens once."""

from msgspec.structs import replace

from pipeline.model import names
from pipeline.model.control import Notice
from pipeline.model.decisions import Decision, Move, PoolOutlook, Unplaced, Verdict
from pipeline.model.outcomes import Evicted, Evicting, Launched, Progress, Terminated
from pipeline.model.pods import Workload
from pipeline.model.pools import NodePool
from tests.history.script import Script, claim, evicted, gone, launch, node, pod

WEB = "ReplicaSet/web-5d8"


def night(partitions=3):
    a, b, c, d, e = (node(f"node-{letter}") for letter in "abcde")
    spot = node("node-f", pool="batch", capacity_type="spot")
    web = [pod(f"shop/web-{number}", WEB, "node-a") for number in (1, 2)]
    api, job = pod("shop/api-1", "ReplicaSet/api-77c", "node-c"), pod("ml/etl-x", "Job/etl", "node-f")
    agent = pod("system/agent-a", "DaemonSet/agent", "node-a")
    script = Script(
        *(a, b, c, d, e, spot, claim(c), *web, api, job, agent, NodePool("general"), NodePool("batch")),
        *(pod(f"shop/db-{number}", "StatefulSet/db", on) for number, on in enumerate(["node-b", "node-d"])),
        pod("ml/train-0", "Job/train", phase="Pending", unschedulable=True, cpu=64_000),
        Workload(f"shop/{WEB}", "uid-web", 2, "Deployment/web"),
        Workload("shop/ReplicaSet/api-77c", "uid-api", 1, "Deployment/api"),
        partitions=partitions,
    )

    def costs(general_nodes, general, batch):
        script.outlook = (
            PoolOutlook("batch", batch, batch * 200_000, batch * 25_000, batch * 25_000, batch),
            PoolOutlook("general", general_nodes, general, 400_000, 600_000, 4),
        )

    costs(5, 4_000_000, 1)
    script.round(
        verdicts=(
            Verdict("node-a", "replace", "Cheaper", "a small would hold its pods", saving=700_000),
            Verdict("node-d", "keep", "Waiting", "its pods changed lately"),
        ),
        unplaced=(Unplaced("ml/train-0", "no instance type has 64 CPU"),),
    )

    # Stowage replaces a node. The cloud gives the second choice, and one pod lands off plan.
    script.idle_until("03:00")
    blocked = Verdict("node-d", "keep", "Budget", "it allows no eviction", "PodDisruptionBudget shop/db", 750_000)
    moves = tuple(Move(p.key, p.uid, f"shop/{WEB}", "node-a", to) for p, to in zip(web, ["l1", "node-d"], strict=True))
    script.round(
        Decision(
            "d1", 0, "Underutilized", "replace node-a", ("node-a",), (launch("l1", "small", "medium"),), moves, 700_000,
            pools=("general",),
        ),
        verdicts=(blocked,),
    )  # fmt: skip
    script.report(Progress("d1", "launching"), Launched("d1", "l1", "test://node-g", "medium", "a", "on-demand"))
    script.watch(node("node-g", "medium"))
    script.report(Progress("d1", "draining"), Evicting("d1", tuple(p.uid for p in web), script.now))
    script.round()
    script.watch(*map(evicted, web))
    script.watch(pod("shop/web-3", WEB, "node-e"), pod("shop/web-4", WEB, "node-g"), *gone(*web))
    script.round()
    script.report(*(Evicted("d1", p.key, p.uid, "node-a") for p in web), Progress("d1", "terminating"))
    script.watch(*gone(a, agent))
    script.report(Terminated("d1", "node-a"), Progress("d1", "done"))
    costs(5, 3_400_000, 1)
    script.round(departed=("node-a",))

    # A replacement never becomes Ready, and is taken back.
    script.idle_until("04:00")
    plan = ("node-b",), (launch("l2", "small"),)
    script.round(Decision("d2", 0, "Underutilized", "replace node-b", *plan, saving=700_000, pools=("general",)))
    script.report(Progress("d2", "launching"))
    script.watch(dud := node("node-h", "small", ready=False, marks={names.LAUNCH: "l2"}))
    script.round()
    script.report(Progress("d2", "rolling-back"))
    script.watch(*gone(dud))
    script.report(Progress("d2", "failed", "the new node did not become Ready"))
    script.round()

    # Karpenter replaces a drifted node.
    script.idle_until("05:00")
    script.watch(claim(c, disruption_reason="Drifted", deleted=script.now), replace(c, deleted=script.now))
    script.watch(evicted(api))
    script.round()
    script.watch(pod("shop/api-2", api.shape.owner, "node-e"), *gone(api, c, claim(c)))
    costs(4, 2_600_000, 1)
    script.round()

    # The cloud takes a spot node back, and its pod is collected afterwards.
    script.idle_until("06:00")
    script.watch(Notice(spot.provider_id, "Interrupted", "spot"))
    script.watch(*gone(spot))
    costs(4, 2_600_000, 0)
    script.round()
    script.watch(evicted(job, "DeletionByPodGC"), *gone(job))
    advice = Decision("a1", 0, "Underutilized", "remove node-e", ("node-e",), saving=800_000, pools=("general",))
    script.round(advice=(advice,))
    script.round(advice=(replace(advice, id="a2", message="remove node-b", remove=("node-b",)),))
    script.round()
    return script
