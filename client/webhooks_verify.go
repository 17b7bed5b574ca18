package client

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
)

const (
	// maxClockSkew is how long a request that was overheard can be played again.
	maxClockSkew    = 5 * time.Minute
	maxWebhookBytes = 1 << 20
)

// ReadWebhook returns the event in a request to a webhook's URL, if that was signed with the secret within five minutes of now.
// An event may come more than once, and then has the same ID.
func ReadWebhook(r *http.Request, secret string) (event apiv1.WebhookEvent, _ error) {
	encoded, _ := strings.CutPrefix(secret, apiv1.WebhookSecretPrefix)
	key, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil || len(key) == 0 {
		return event, fmt.Errorf("a webhook's secret is %s and base64", apiv1.WebhookSecretPrefix)
	}
	seconds, err := strconv.ParseInt(r.Header.Get(apiv1.HeaderWebhookTimestamp), 10, 64)
	if err != nil || time.Since(time.Unix(seconds, 0)).Abs() > maxClockSkew {
		return event, fmt.Errorf("the request's timestamp is missing, or over %s from now", maxClockSkew)
	}
	body, err := io.ReadAll(http.MaxBytesReader(nil, r.Body, maxWebhookBytes))
	if err != nil {
		return event, err
	}
	mac := hmac.New(sha256.New, key)
	fmt.Fprintf(mac, "%s.%d.%s", r.Header.Get(apiv1.HeaderWebhookID), seconds, body)
	want := base64.StdEncoding.AppendEncode([]byte("v1,"), mac.Sum(nil))
	matches := func(signature string) bool { return hmac.Equal([]byte(signature), want) }
	if !slices.ContainsFunc(strings.Fields(r.Header.Get(apiv1.HeaderWebhookSignature)), matches) {
		return event, errors.New("the request was not signed with the webhook's secret")
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.UseNumber() // a float would round large integers in metadata
	err = decoder.Decode(&event)
	return event, err
}
