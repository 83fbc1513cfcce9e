"""What the features' fields of a message mean to the worker that has claimed it."""

from collections.abc import Mapping

from workers.features.dedup.options import DEDUP_FIELD
from workers.features.joins.state import JOIN_FIELD
from workers.features.results.options import KEEP_FIELD


def is_ack_awaited(own: Mapping[bytes, bytes]) -> bool:
    """Until its ack, a producer's next message with the same dedup key is dropped."""
    return DEDUP_FIELD in own


def is_result_needed(own: Mapping[bytes, bytes]) -> bool:
    """Even if its task keeps none: a join's callback may read it."""
    return JOIN_FIELD in own


def kept_for(own: Mapping[bytes, bytes], by_task: int) -> int:
    """For how many milliseconds its final state is kept. The message's word beats its task's."""
    keep = own.get(KEEP_FIELD, b"")
    return int(keep[:15]) if keep.isdigit() else by_task
