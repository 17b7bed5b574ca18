package blob

import (
	"os"
	"strings"

	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

//nolint:gosec // they are names
const (
	accessKeyVariable = "AWS_ACCESS_KEY_ID"
	secretKeyVariable = "AWS_SECRET_ACCESS_KEY"
	tokenVariable     = "AWS_SESSION_TOKEN"
)

// keySource is a file of NAME=VALUE lines, or "" for the environment. It is read for each request, so that keys can be replaced.
type keySource string

func (file keySource) Retrieve() (credentials.Value, error) {
	lookUp, where := os.Getenv, "the environment"
	if file != "" {
		text, err := os.ReadFile(string(file))
		if err != nil {
			return credentials.Value{}, errs.New(errs.Precondition, "cannot read the bucket's credentials (%w): put the file there", err)
		}
		values := map[string]string{}
		for line := range strings.Lines(string(text)) {
			name, value, _ := strings.Cut(line, "=")
			values[strings.TrimSpace(name)] = strings.TrimSpace(value)
		}
		lookUp, where = func(name string) string { return values[name] }, string(file)
	}
	keys := credentials.Value{
		AccessKeyID: lookUp(accessKeyVariable), SecretAccessKey: lookUp(secretKeyVariable), SessionToken: lookUp(tokenVariable),
		SignerType: credentials.SignatureV4,
	}
	if keys.AccessKeyID == "" || keys.SecretAccessKey == "" {
		return keys, errs.New(errs.Precondition, "%s has no credentials for the bucket: set %s and %s there", where, accessKeyVariable, secretKeyVariable)
	}
	return keys, nil
}

func (file keySource) RetrieveWithCredContext(*credentials.CredContext) (credentials.Value, error) {
	return file.Retrieve()
}

func (keySource) IsExpired() bool { return true }
