"""Read text as people have it. Building, embedding and probing all come through here."""
