from .api.adapting import adapt as adapt
from .api.adapting import lessons as lessons
from .api.adapting import suggest as suggest
from .api.auditing import audit as audit
from .api.bag import Bag as Bag
from .api.calibrating import calibrate as calibrate
from .api.evaluating import evaluate as evaluate
from .api.evaluating import evaluate_predictions as evaluate_predictions
from .api.exporting import merge as merge
from .api.exporting import restore as restore
from .api.importing import import_model as import_model
from .api.model import Model as Model
from .api.model import load_model as load_model
from .api.publishing import Comparison as Comparison
from .api.publishing import compare as compare
from .api.publishing import paper as paper
from .api.reporting import ConfgradeWarning as ConfgradeWarning
from .api.result import Result as Result
from .api.results import Results as Results
from .api.results import open_results as open_results
from .api.training import pretrain as pretrain
from .api.training import train as train
from .errors import ConfgradeError as ConfgradeError
from .errors import ModelError as ModelError
from .errors import SlideError as SlideError
from .evaluation.job import Evaluation as Evaluation

__version__: str
