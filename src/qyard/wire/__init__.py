"""Keys, sealed packets, frames and TLS. Modules that qs loads use only the standard library."""
