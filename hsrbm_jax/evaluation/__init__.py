"""Feature statistics, likelihoods and probes."""
