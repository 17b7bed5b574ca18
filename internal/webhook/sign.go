// Package webhook signs events as Standard Webhooks describes, sends them, and tries again. Package control says who gets which.
package webhook

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
)

const keyBytes = 32

// NewKey returns a random one, and the secret that stands for it at the receiver.
func NewKey() (key []byte, secret string) {
	key = make([]byte, keyBytes)
	_, _ = rand.Read(key) // never fails
	return key, apiv1.WebhookSecretPrefix + base64.StdEncoding.EncodeToString(key)
}

// sign gives a message one signature for each key.
func sign(header http.Header, id string, at time.Time, body []byte, keys [][]byte) {
	var signatures []string
	for _, key := range keys {
		mac := hmac.New(sha256.New, key)
		fmt.Fprintf(mac, "%s.%d.%s", id, at.Unix(), body)
		signatures = append(signatures, "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)))
	}
	header.Set(apiv1.HeaderWebhookID, id)
	header.Set(apiv1.HeaderWebhookTimestamp, strconv.FormatInt(at.Unix(), 10))
	header.Set(apiv1.HeaderWebhookSignature, strings.Join(signatures, " "))
}
