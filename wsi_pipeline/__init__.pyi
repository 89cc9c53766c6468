from .cohort.results import Results as Results
from .commands.demo import demo as demo
from .commands.evaluate import evaluate as evaluate
from .commands.export import export as export
from .commands.inspect import inspect as inspect
from .commands.normalize import make_normalizer as make_normalizer
from .commands.normalize import normalize as normalize
from .commands.normalize import open_normalized as open_normalized
from .commands.open_results import open_results as open_results
from .commands.run import run as run
from .commands.stains import stains as stains
from .commands.summarize import summarize as summarize
from .errors import PipelineError as PipelineError
from .errors import SlideError as SlideError
from .errors import UsageError as UsageError
from .pipeline.runner import Progress as Progress
from .pipeline.settings import Settings as Settings
from .pipeline.settings import load_settings as load_settings
from .slide.open import open_slide as open_slide
from .slide.slide import Slide as Slide
from .stain.fit import fit_stains as fit_stains
from .stain.model import StainModel as StainModel
from .stain.normalize import Normalizer as Normalizer
from .stain.settings import StainSettings as StainSettings
from .stain.unmix import unmix as unmix
from .store.result import SlideResult as SlideResult

__version__: str
