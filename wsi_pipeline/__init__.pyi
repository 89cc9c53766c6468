from .cohort.results import Results as Results
from .commands.demo import demo as demo
from .commands.evaluate import evaluate as evaluate
from .commands.export import export as export
from .commands.inspect import inspect as inspect
from .commands.open_results import open_results as open_results
from .commands.run import run as run
from .commands.summarize import summarize as summarize
from .errors import PipelineError as PipelineError
from .errors import SlideError as SlideError
from .errors import UsageError as UsageError
from .pipeline.runner import Progress as Progress
from .pipeline.settings import Settings as Settings
from .pipeline.settings import load_settings as load_settings
from .slide.open import open_slide as open_slide
from .slide.slide import Slide as Slide
from .store.result import SlideResult as SlideResult

__version__: str
