Checkpoint=Saved=None
