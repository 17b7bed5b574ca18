package fleet

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/hutch-sandbox/hutch/internal/blob"
	"github.com/hutch-sandbox/hutch/internal/datadir"
	"github.com/hutch-sandbox/hutch/internal/depot"
	"github.com/hutch-sandbox/hutch/internal/document"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/image"
	"github.com/hutch-sandbox/hutch/internal/node"
	"github.com/hutch-sandbox/hutch/internal/parcel"
	"github.com/hutch-sandbox/hutch/internal/pki"
	"github.com/hutch-sandbox/hutch/internal/secret"
	"github.com/hutch-sandbox/hutch/internal/store"
	"github.com/hutch-sandbox/hutch/internal/uplink"
)

const (
	charterFormat = 1
	// These are documents below clusterFolder.
	clusterFolder, charterName, programsFolder = "cluster", "charter.json", "programs"
	// The names that the vault seals under have a space, which no secret's has.
	sealedAuthorities, sealedTokens = "cluster authorities", "join token"
)

// charter makes a database a cluster's. The JSON is a stored format.
type charter struct {
	Format int    `json:"format"`
	ID     string `json:"id"`
	// BlobsKey is the depot.Key's ID.
	BlobsKey string `json:"blobs_key,omitempty"`
	// Authorities are the cluster's and then the gateways', each in PEM with its key, sealed as a JSON list.
	Authorities string `json:"authorities"`
	// Moving holds until all of a machine's files have been sent.
	Moving bool `json:"moving,omitempty"`
}

// Foundation is what an operator gives a cluster.
type Foundation struct {
	Store    *store.Store
	Bucket   blob.Bucket
	BlobsKey depot.Key
	Vault    *secret.Vault
	// Data is this process's folder.
	Data datadir.Dir
}

// Cluster is what its replicas have in common.
type Cluster struct {
	Depot     *depot.Depot
	Authority *pki.Authority

	store            *store.Store
	bucket           blob.Bucket
	vault            *secret.Vault
	data             datadir.Dir
	templates        *image.Store
	gatewayAuthority string
}

func readCharter(records *store.Store) (c charter, found bool, err error) {
	data, err := records.Documents(clusterFolder).Read(charterName)
	if errors.Is(err, fs.ErrNotExist) {
		return c, false, nil
	} else if err = cmp.Or(err, json.Unmarshal(data, &c)); err == nil && c.Format > charterFormat {
		err = errs.New(errs.Precondition, "the cluster has format %d, and this hutch reads up to %d: upgrade hutch", c.Format, charterFormat)
	}
	return c, true, err
}

// Exists reports whether the records are a cluster's.
func Exists(records *store.Store) (bool, error) {
	c, found, err := readCharter(records)
	return found && !c.Moving, err
}

// Begun also holds for those of a machine whose move to a bucket was cut short.
func Begun(records *store.Store) (bool, error) {
	_, found, err := readCharter(records)
	return found, err
}

// OpenCluster founds one, if the records are new.
func OpenCluster(ctx context.Context, f Foundation) (*Cluster, error) {
	c, found, err := readCharter(f.Store)
	if err != nil {
		return nil, err
	}
	var used bool
	if !found {
		if used, err = f.Store.HasFiles(ctx); err == nil && !used {
			c, err = f.found(ctx, false)
		}
	}
	if err != nil {
		return nil, err
	} else if used || c.Moving {
		return nil, errs.New(errs.Precondition, "the sandboxes, snapshots or volumes of these records are not in the bucket: run `hutch migrate --blobs` on their machine")
	}
	return f.open(ctx, c)
}

func (c charter) marker() string { return "hutch-cluster-" + c.ID }

// found returns the charter of whoever was first.
func (f Foundation) found(ctx context.Context, moving bool) (charter, error) {
	c := charter{Format: charterFormat, ID: rand.Text(), BlobsKey: f.BlobsKey.ID(), Moving: moving}
	// Sandboxes that the folder has go on trusting its gateway's authority.
	_, madeErr := secret.NewAuthority(f.Data.GatewayAuthority()).PEM()
	gateways, readErr := os.ReadFile(f.Data.GatewayAuthority())
	own, err := pki.NewAuthority()
	if err = cmp.Or(madeErr, readErr, err); err == nil {
		both, _ := json.Marshal([]string{own, string(gateways)}) // plain data
		c.Authorities, err = f.Vault.Seal(sealedAuthorities, string(both))
	}
	if err == nil {
		err = f.Bucket.Put(ctx, c.marker(), strings.NewReader("This prefix belongs to a hutch cluster.\n"))
	}
	if err != nil {
		return c, err
	}
	err = f.Store.Documents(clusterFolder).Change(charterName, func(old []byte) ([]byte, error) {
		if old != nil {
			return nil, nil
		}
		return document.JSON(c)
	})
	first, _, readErr := readCharter(f.Store)
	if readErr == nil && first.ID != c.ID {
		err = cmp.Or(err, f.Bucket.Delete(ctx, c.marker()))
	}
	return first, cmp.Or(err, readErr)
}

// open also succeeds while the bucket is down.
func (f Foundation) open(ctx context.Context, c charter) (*Cluster, error) {
	var authorities [2]string
	if text, err := f.Vault.Open(sealedAuthorities, c.Authorities); err != nil || json.Unmarshal([]byte(text), &authorities) != nil {
		return nil, errs.New(errs.Precondition, "this is not the key of the cluster's secrets: give every replica the same --secrets-key")
	} else if c.BlobsKey != f.BlobsKey.ID() {
		return nil, errs.New(errs.Precondition, "the cluster began with another --blobs-key, or with none: give what it began with")
	}
	if has, err := f.Bucket.Has(ctx, c.marker()); err != nil && !errors.Is(err, errs.Unavailable) {
		return nil, err
	} else if err == nil && !has {
		return nil, errs.New(errs.Precondition, "%s is not the cluster's, since it lacks %s: give the bucket and the prefix that it began with", f.Bucket, c.marker())
	}
	authority, err := pki.ParseAuthority(authorities[0])
	opened := &Cluster{
		Depot: depot.New(f.Store, f.Bucket, f.BlobsKey), Authority: authority,
		store: f.Store, bucket: f.Bucket, vault: f.Vault, data: f.Data, gatewayAuthority: authorities[1],
	}
	opened.templates = image.NewStore(f.Data.ReplicaTemplates()).In(depot.Templates{Depot: opened.Depot})
	return opened, cmp.Or(err, fsutil.WriteFile(f.Data.GatewayAuthority(), []byte(authorities[1]), 0o600))
}

// PublishFolder sends some of the templates that this process's data folder has names for, unless the cluster's are newer.
func (c *Cluster) PublishFolder(ctx context.Context, wanted func(owner, name string) bool) error {
	return c.templates.CopyNames(ctx, image.NewStore(c.data.Templates()), wanted)
}

// Vouch lets any node run a program, when a sandbox that another has saved brings that along.
func (c *Cluster) Vouch(ctx context.Context, path string) error {
	f, err := new(parcel.Surveyor).Describe(ctx, path, path)
	if err != nil {
		return err
	}
	return c.vouchFor(f)
}

func (c *Cluster) vouchFor(f parcel.File) error {
	return document.Write(c.store.Documents(clusterFolder), programsFolder+"/"+f.Digest, []byte(f.Name))
}

// JoinToken is sealed rather than stored, and so cannot be revoked.
func (c *Cluster) JoinToken(expiresAt time.Time) (string, error) {
	sealed, err := c.vault.Seal(sealedTokens, expiresAt.Format(time.RFC3339Nano))
	return uplink.Token{Pin: c.Authority.Pin(), Secret: []byte(sealed)}.String(), err
}

func (c *Cluster) checkToken(secret []byte) error {
	text, err := c.vault.Open(sealedTokens, string(secret))
	expiresAt, parseErr := time.Parse(time.RFC3339Nano, text)
	if err != nil || parseErr != nil {
		return errs.New(errs.Unauthorized, "the token is not one of this cluster's: `hutch node token` prints one")
	} else if time.Now().After(expiresAt) {
		return errs.New(errs.Unauthorized, "the token has expired: `hutch node token` prints a new one")
	}
	return nil
}

// Enrol gives a node a certificate, and first a record if the ID is "". It asks for no token.
func (c *Cluster) Enrol(ctx context.Context, id string, j uplink.Joining, lifetime time.Duration) (uplink.Identity, error) {
	record := store.Node{NodeState: store.NodeState{ID: cmp.Or(id, "node_"+uuid.Must(uuid.NewV7()).String()), Standing: store.Admitted}, JoinedAt: store.Now()}
	record.Name = j.Name
	certificate, err := c.Authority.IssueToNode(record.ID, j.PublicKey, lifetime)
	if err != nil {
		return uplink.Identity{}, errs.New(errs.Invalid, "the node's key is of no use: %v", err)
	} else if err = node.CheckLabels("--node-name", map[string]string{node.NameLabel: j.Name}); err == nil && id == "" {
		err = c.store.AddNode(ctx, record)
	}
	return uplink.Identity{ID: record.ID, Name: j.Name, Authority: c.Authority.PEM(), Certificate: certificate}, err
}

func (c *Cluster) templatesInUse(ctx context.Context) (digests []string, _ error) {
	seen := map[string]bool{}
	note := func(s store.Settings) {
		if !seen[s.TemplateDigest] {
			seen[s.TemplateDigest], digests = true, append(digests, s.TemplateDigest)
		}
	}
	err := errors.Join(
		c.store.EachSandbox(ctx, store.AllProjects, func(s store.Sandbox) error { note(s.Settings); return nil }),
		c.store.EachSnapshot(ctx, store.AllProjects, func(s store.Snapshot) error { note(s.Settings); return nil }),
	)
	return digests, err
}
