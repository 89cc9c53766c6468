from .errors import PipelineError as PipelineError
from .errors import SlideError as SlideError
from .errors import UsageError as UsageError

__version__: str
