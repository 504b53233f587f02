"""What `explain` returns, as objects, text and JSON."""

from assay.report.report import Report, report_compiled

__all__ = ["Report", "report_compiled"]
