package oci

import (
	"context"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

// Credentials open one registry.
type Credentials struct {
	Username      string
	Password      string
	IdentityToken string
	RegistryToken string
}

// FindCredentials looks up a reference's registry in this user's Docker credential files and helpers. If they hold
// something, the reference that it returns names that registry, so that a server with another default cannot send the
// credentials elsewhere.
func FindCredentials(ctx context.Context, reference, defaultRegistry string) (string, *Credentials, error) {
	ref, err := parseReference(reference, Options{DefaultRegistry: defaultRegistry})
	if err != nil {
		return "", nil, err
	}
	auth, err := authenticator(ctx, ref, nil)
	if err != nil || auth == authn.Anonymous {
		return reference, nil, err
	}
	found, err := authn.Authorization(ctx, auth)
	if err != nil {
		return "", nil, err
	}
	return ref.Name(), &Credentials{found.Username, found.Password, found.IdentityToken, found.RegistryToken}, nil
}

func authenticator(ctx context.Context, ref name.Reference, given *Credentials) (authn.Authenticator, error) {
	if given != nil {
		return authn.FromConfig(authn.AuthConfig{
			Username: given.Username, Password: given.Password, IdentityToken: given.IdentityToken, RegistryToken: given.RegistryToken,
		}), nil
	}
	auth, err := authn.Resolve(ctx, authn.DefaultKeychain, ref.Context())
	if err != nil {
		return nil, errs.New(errs.Precondition, "cannot read Docker's credentials for %s (%w): repair config.json in ~/.docker or $DOCKER_CONFIG",
			ref.Context().RegistryStr(), err)
	}
	return auth, nil
}
