"""The program of one rank: rank_scenarios.py RANK FOLDER NAME..."""

import datetime
import json
import sys
import traceback
from pathlib import Path

import collective_scenarios  # noqa: F401 (importing scenarios registers them)
import ddp_scenarios  # noqa: F401
import dtensor_scenarios  # noqa: F401
import fsdp_scenarios  # noqa: F401
import torch.distributed as dist
from rank_checks import SCENARIOS


def main(rank, folder, *names):
    """Writes each scenario's error, or null, as soon as it is known."""
    store = Path(folder, "store").as_uri()
    dist.init_process_group("gloo", store, datetime.timedelta(seconds=120), world_size=2, rank=int(rank))
    results = {}
    for name in names:
        try:
            SCENARIOS[name]()
            results[name] = None
        except Exception:
            results[name] = traceback.format_exc()
        Path(folder, f"rank{rank}.json").write_text(json.dumps(results))
        if results[name] is not None:
            sys.exit(1)  # The ranks may be out of step. The other one fails at once when this one is gone.
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
