"""The absl binaries of the `hsrbm` command. Each defines its flags and calls one function of `hsrbm_jax.jobs`."""
