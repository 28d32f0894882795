from tests.worker.forks import in_worker, warm_parent

__all__ = ["in_worker", "warm_parent"]
