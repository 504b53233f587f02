"""The autotuner. These four names are public; see docs/tuning.md."""

from assay.tuning.added import add_candidate, remove_candidate
from assay.tuning.exchange import export_results, import_results

__all__ = ["add_candidate", "export_results", "import_results", "remove_candidate"]
