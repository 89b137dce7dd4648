// Package ext is where a build may add keys to Traefik's configuration. Traefik's module does not include it.
package ext

type (
	HTTP   struct{}
	Router struct{}
)
