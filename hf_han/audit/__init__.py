"""Find the rows of a labelled source whose labels are probably wrong."""

from hf_han.audit.auditing import audit_labels, audit_source
from hf_han.audit.result import Audit

__all__ = ["Audit", "audit_labels", "audit_source"]
