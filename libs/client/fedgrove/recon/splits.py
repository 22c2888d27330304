"""Which of a client's batches rebuild its locals (support), and which train the globals (query)."""

from collections.abc import Callable, Sequence

from fedgrove.recon.batches import Batch, Dataset

type DatasetSplitFn = Callable[[Sequence[Batch]], tuple[Dataset, Dataset]]


def build_dataset_split_fn(
    recon_epochs: int = 1,
    recon_steps_max: int | None = None,
    post_recon_epochs: int = 1,
    post_recon_steps_max: int | None = None,
    split_dataset: bool = False,
) -> DatasetSplitFn:
    """Return a function that splits a client's batches, then repeats each part, then caps it.

    With `split_dataset`, batches 0, 2, 4... are the support and 1, 3, 5... the query. Without it,
    both stages get every batch.
    """
    _check_count("recon_epochs", recon_epochs)
    _check_count("post_recon_epochs", post_recon_epochs)
    if recon_steps_max is not None:
        _check_count("recon_steps_max", recon_steps_max)
    if post_recon_steps_max is not None:
        _check_count("post_recon_steps_max", post_recon_steps_max)

    def split(batches: Sequence[Batch]) -> tuple[Dataset, Dataset]:
        every = list(batches)
        support, query = (every[0::2], every[1::2]) if split_dataset else (every, every)
        return (
            (support * recon_epochs)[:recon_steps_max],
            (query * post_recon_epochs)[:post_recon_steps_max],
        )

    return split


def _check_count(argument: str, value: int) -> None:
    if not hasattr(value, "__index__"):
        raise TypeError(f"{argument} must be an integer, found {value!r}")
    if value < 0:
        raise ValueError(f"{argument} must not be negative, found {value}")
