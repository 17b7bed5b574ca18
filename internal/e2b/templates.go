package e2b

import (
	"cmp"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/image"
)

// A template's ID is its name.
var templateRoutes = []route{
	withKey("POST /v3/templates", apiv1.ScopeTemplatesWrite, requestBuild),
	withKey("GET /templates/{template}/files/{hash}", apiv1.ScopeTemplatesWrite, offerUpload),
	{"PUT " + uploadPath, receiveUpload},
	withKey("POST /v2/templates/{template}/builds/{build}", apiv1.ScopeTemplatesWrite, startBuild),
	withKey("GET /templates/{template}/builds/{build}/status", apiv1.ScopeTemplatesWrite, getBuildStatus),

	withKey("GET /v2/templates", apiv1.ScopeTemplatesRead, listTemplates),
	withKey("GET /v2/templates/{template}", apiv1.ScopeTemplatesRead, getTemplate),
	withKey("GET /templates/aliases/{template}", apiv1.ScopeSelf, findAlias),
	// A pattern for each part would conflict with the one above.
	withKey("GET /templates/{template}/{part}", apiv1.ScopeTemplatesRead, listPart),
	withKey("POST /templates/tags", apiv1.ScopeTemplatesWrite, assignTags),
	withKey("DELETE /templates/tags", apiv1.ScopeTemplatesWrite, removeTags),
}

// templateReference spells for control what the SDKs write as NAME, NAME:TAG or NAME:BUILD_ID.
func templateReference(c *call, shown string) string {
	name, tag, tagged := strings.Cut(shown, ":")
	if !tagged {
		return shown
	} else if uuid.Validate(tag) == nil {
		// If this fails, it is taken for a tag, and the call that uses it says what is wrong.
		known, _ := historyOf(c, name)
		if i := slices.IndexFunc(known.builds, func(b control.BuildJob) bool { return b.ID == tag && b.Digest != "" }); i >= 0 {
			return name + "@" + known.builds[i].Digest
		}
	}
	return name + ":" + nativeTag(tag)
}

func removeTemplate(c *call, reference string) error {
	_, err := c.Control.RemoveTemplate(c.ctx, templateReference(c, reference))
	return c.done(missingIfMalformed(err))
}

// missingIfMalformed is for a name that E2B allows and hutch does not, such as one with a namespace.
func missingIfMalformed(err error) error {
	if errors.Is(err, errs.Invalid) {
		return withStatus(http.StatusNotFound, err)
	}
	return err
}

// findAlias never answers 403, which the SDKs take for a yes.
func findAlias(c *call) error {
	if err := c.Control.Permit(c.ctx, apiv1.ScopeTemplatesRead); err != nil {
		return withStatus(http.StatusUnauthorized, err)
	}
	named, err := c.Control.Template(c.ctx, templateReference(c, c.r.PathValue("template")))
	if errors.Is(err, errs.Forbidden) {
		return withStatus(http.StatusNotFound, err)
	} else if err != nil {
		return missingIfMalformed(err)
	}
	return c.reply(http.StatusOK, map[string]any{"templateID": named.Name, "public": named.Shared})
}

func listPart(c *call) error {
	list := map[string]func(*call, history) error{"tags": listTags, "builds": listBuilds}[c.r.PathValue("part")]
	if list == nil {
		return unsupported(c)
	}
	known, err := historyOf(c, c.r.PathValue("template"))
	if err != nil {
		return err
	}
	return list(c, known)
}

// templateFacts are what a list and a description have in common.
type templateFacts struct {
	TemplateID    string     `json:"templateID"`
	Names         []string   `json:"names"`
	Public        bool       `json:"public"`
	IsDefault     bool       `json:"isDefault"`
	BuildStatus   string     `json:"buildStatus"`
	BuildCount    int        `json:"buildCount"`
	CreatedAt     time.Time  `json:"createdAt"`
	UpdatedAt     time.Time  `json:"updatedAt"`
	CreatedBy     *struct{}  `json:"createdBy"`
	LastSpawnedAt *time.Time `json:"lastSpawnedAt"`
	SpawnCount    int        `json:"spawnCount"`
}

func (h history) facts() templateFacts {
	newest, oldest := h.builds[0], h.builds[len(h.builds)-1]
	return templateFacts{
		TemplateID: h.Name, Names: []string{h.Name}, Public: h.Shared, IsDefault: h.Shared,
		BuildStatus: buildStatuses[newest.State], BuildCount: len(h.builds),
		CreatedAt: cmp.Or(h.CreatedAt, oldest.CreatedAt), UpdatedAt: cmp.Or(h.UpdatedAt, newest.UpdatedAt),
	}
}

func getTemplate(c *call) error {
	known, err := historyOf(c, c.r.PathValue("template"))
	if err != nil {
		return err
	}
	shown := struct {
		templateFacts
		DefaultBuild *buildInfo `json:"defaultBuild,omitempty"`
	}{templateFacts: known.facts()}
	if build, found := known.tagged[image.DefaultTag]; found {
		shown.DefaultBuild, shown.BuildStatus = new(known.present(build)), buildStatuses[build.State]
	}
	// A rebuild shows here while sandboxes still start from the last one.
	if i := slices.IndexFunc(known.builds, func(b control.BuildJob) bool { return slices.Contains(b.Tags, image.DefaultTag) }); i >= 0 {
		shown.BuildStatus = buildStatuses[known.builds[i].State]
	}
	return c.reply(http.StatusOK, shown)
}

type listedTemplate struct {
	templateFacts
	buildSize
	BuildID string   `json:"buildID"`
	Aliases []string `json:"aliases"`
}

func listTemplates(c *call) error {
	limit, cursor, err := c.pageAsked()
	if err != nil {
		return err
	}
	page, more, err := c.Control.Templates(c.ctx, cursor, limit)
	jobs, jobsErr := c.Control.BuildJobs(c.ctx)
	if err := cmp.Or(err, jobsErr); err != nil {
		return err
	}
	return replyPage(c, page, more, func(t control.NamedTemplate) string { return t.Name }, func(t control.NamedTemplate) listedTemplate {
		known := newHistory(t, jobs)
		last := known.builds[slices.IndexFunc(known.builds, func(b control.BuildJob) bool { return b.State == control.JobBuilt })]
		return listedTemplate{known.facts(), sizeOf(last), last.ID, []string{t.Name}}
	})
}
