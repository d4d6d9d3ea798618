"""From rows about animals or herds to one value for each herd and time."""
