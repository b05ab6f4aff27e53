"""The lab's own data: readers' decisions, the worklist, audits and preferences."""
