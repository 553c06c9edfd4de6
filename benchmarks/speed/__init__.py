"""Every method beside its fastest peer, in one run and on equal threads."""
