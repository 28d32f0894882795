"""Questions about evidence and syntax that several rules ask. Nothing here edits or words a finding."""
