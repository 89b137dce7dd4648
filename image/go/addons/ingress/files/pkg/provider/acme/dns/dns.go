// Package dns takes the place of ACME's DNS providers, which would link the SDK of every cloud into the program.
package dns

import (
	"errors"

	"github.com/go-acme/lego/v5/challenge"
)

func NewDNSChallengeProviderByName(string) (challenge.Provider, error) {
	return nil, errors.New("this build has no DNS providers; get certificates with cert-manager")
}
