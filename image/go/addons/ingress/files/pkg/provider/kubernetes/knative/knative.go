// Package knative takes the place of the provider for Knative, which the add-on does not use.
package knative

import (
	"errors"

	"github.com/traefik/traefik/v3/pkg/config/dynamic"
	"github.com/traefik/traefik/v3/pkg/safe"
)

const ProviderName = "knative"

var errLeftOut = errors.New("this build has no provider for Knative")

type Provider struct{}

func (*Provider) Init() error { return errLeftOut }

func (*Provider) Provide(chan<- dynamic.Message, *safe.Pool) error { return errLeftOut }
