"""What a model's outputs mean: whether an answer changed, how good it is, and how it is drawn."""

from nnkit.tasks.boxes import Detection
from nnkit.tasks.classes import Classification, Tokens
from nnkit.tasks.masks import Segmentation
from nnkit.tasks.points import Keypoints
from nnkit.tasks.task import Task
from nnkit.tasks.values import Embedding, Values

__all__ = ["Classification", "Detection", "Embedding", "Keypoints", "Segmentation", "Task", "Tokens", "Values"]
