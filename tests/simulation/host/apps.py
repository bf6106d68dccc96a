"""A host's workloads, and the config entries that their owner writes for them."""

from tests.simulation.host.machine import GPUS, ROUTER, SUPERVISOR, SYSTEMD, App
from tests.simulation.promise import PRIORITIES, rank

SIZES_GIB = ((0.1, 0.6), (1, 3), (1, 3), (1, 3), (3, 14), (3, 14), (3, 14))
EXACT = ("--alias {} ", "--alias\u00a0{} ", " --alias  {} \n")
NEAR = ("-a {}", "--alias={}", "\u201c--alias {}\u201d", "--Alias '{}'")


def new_apps(random, has_gpus):
    parents = (SUPERVISOR, SYSTEMD, *[ROUTER] * 2 * (random.random() < 0.2))
    apps = [_new_app(f"app{index}", random.choice(parents), random, has_gpus) for index in range(random.randint(3, 6))]
    if random.random() < 0.3:
        claimant = apps[-1]
        claimant.priority, claimant.gib, claimant.mapped_gib = random.choice(PRIORITIES[2:]), 1, 0
        claimant.expected_gib = random.randint(*((16, 31) if claimant.in_slice else (30, 60)))
    return apps


def _new_app(name, parent, random, has_gpus):
    chance, is_model = random.random, parent == ROUTER
    gib = random.uniform(*random.choice(SIZES_GIB))
    mapped_share = random.choice((0.5, 0.97)) if chance() < 0.2 else 0
    gpu_gib = {name: random.uniform(2, 10) for name in GPUS if has_gpus and chance() < 0.6}
    return App(
        name=name,
        gib=gib * (1 - mapped_share),
        priority=random.choice(PRIORITIES),
        protected=chance() < 0.2,
        runtime="vllm" if not is_model and chance() < 0.12 else "llamacpp",
        parent=parent,
        in_slice=not is_model and chance() < 0.4,
        has_worker=not is_model and chance() < 0.4,
        restart_seconds=random.choice((None, None, None, None, 0.5, 3, 3, 12, 12, 12)),
        mapped_gib=gib * mapped_share,
        gpu_gib=gpu_gib,
        gpu_limit_gib=random.choice((0, 8)) if gpu_gib else 0,
        is_busy=int(gib * 1000) % 2 == 0,
        kept_share=random.choice((0.3, 0.7, 1)) if chance() < 0.35 else 0,
        kept_seconds=random.choice((2, 15, None)),
    )


def entries_for(apps, random):
    """One for each app that needs it, as people mistype them, and perhaps one that matches every server.

    Each app is left with the policy that follows from them.
    """
    for_all = None if any(app.parent == ROUTER for app in apps) else random.choice((None, None, "batch", "low"))
    entries = [{"name": "all", "match": {"executable": "llama-server"}, "priority": for_all}] if for_all else []
    for app in apps:
        otherwise = for_all if for_all and app.runtime == "llamacpp" else "normal"
        sizes = {"gpuMemoryLimit": app.gpu_limit_gib, "expectedMemory": app.expected_gib}
        sizes = {key: f"{gib}Gi" for key, gib in sizes.items() if gib}
        if not sizes and random.random() < 0.25:
            app.priority, app.protected = otherwise, False
            continue
        is_raised = rank(app) > PRIORITIES.index(otherwise)
        cmdline = random.choice(EXACT + NEAR * ((is_raised or app.protected) and not sizes)).format(app.name)
        policy = {"priority": app.priority, "evictionProtection": app.protected}
        entries.append({"name": app.name, "match": {"cmdline": cmdline}} | policy | sizes)
        if otherwise != "normal" and not is_raised:
            app.priority = otherwise
    random.shuffle(entries)
    return entries
