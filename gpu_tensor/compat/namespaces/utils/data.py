"""A program's own data sets work as the classes they are. Every other name raises when called."""

from types import GenericAlias

from gpu_tensor.compat.absent import explainer

__all__ = ["Dataset", "IterableDataset", "get_worker_info"]
__path__: list[str] = []
__getattr__ = explainer(__name__)


class Dataset:
    def __class_getitem__(cls, item: object) -> GenericAlias:
        return GenericAlias(cls, item)


class IterableDataset(Dataset):
    pass


def get_worker_info() -> None:
    return None
