"""From a corpus to stored segments, their vocabulary and their ids."""
