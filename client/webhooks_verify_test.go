package client

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	standard "github.com/standard-webhooks/standard-webhooks/libraries/go"
)

func TestReadWebhookTakesOnlyWhatWasSignedLately(t *testing.T) {
	const secret, body = "whsec_c2VjcmV0IGtleQ==", `{"id":"evt_1","data":{"metadata":{"n":9007199254740993}}}`
	signer, err := standard.NewWebhook(secret)
	if err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		secret, id, body, signatures string
		age                          time.Duration
	}{
		"good": {}, "good among others": {signatures: "v1a,YQ== v1,YQ== %s"},
		"another secret": {secret: "whsec_YQ=="}, "no key": {secret: "whsec_"}, "another ID": {id: "evt_2"}, "another body": {body: body + " "},
		"a longer signature": {signatures: "%sA"}, "old": {age: time.Hour}, "from the future": {age: -time.Hour},
	} {
		at := time.Now().Add(-c.age)
		signature, _ := signer.Sign("evt_1", at, []byte(body)) // never fails
		r := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(cmp.Or(c.body, body)))
		r.Header.Set("webhook-id", cmp.Or(c.id, "evt_1"))
		r.Header.Set("webhook-timestamp", fmt.Sprint(at.Unix()))
		r.Header.Set("webhook-signature", fmt.Sprintf(cmp.Or(c.signatures, "%s"), signature))
		event, err := ReadWebhook(r, cmp.Or(c.secret, secret))
		if good := strings.HasPrefix(name, "good"); good != (err == nil) || good != (event.Data.Metadata["n"] == json.Number("9007199254740993")) {
			t.Errorf("%s gave %+v, %v", name, event, err)
		}
	}
}
