"""The audit of one run: offline, with public keys only, and on any system. Nothing here imports NaZelo."""

from nazelo_trust._audit.result import Audit, Check
from nazelo_trust._audit.sources import audit, audit_bundle

__all__ = ["Audit", "Check", "audit", "audit_bundle"]
