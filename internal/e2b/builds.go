package e2b

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/internal/build"
	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/front"
)

const (
	uploadPath = "/templates/uploads"
	// The ticket is in the query, since paths are logged.
	ticketKey = "ticket"
	// maxLogEntries is for one reply. The SDKs ask for the next without a pause, which counts against their rate.
	maxLogEntries = 1000
)

var buildStatuses = map[control.JobState]string{
	control.JobWaiting: "waiting", control.JobBuilding: "building", control.JobBuilt: "ready", control.JobFailed: "error",
}

func requestBuild(c *call) error {
	var asked struct {
		Name          string   `json:"name"`
		Alias         string   `json:"alias"`
		Tags          []string `json:"tags"`
		CPUCount      *int     `json:"cpuCount"`
		MemoryMB      *int     `json:"memoryMB"`
		MinFreeDiskMB int      `json:"minFreeDiskMb"`
	}
	if err := c.decode(&asked); err != nil {
		return err
	}
	name, tag, tagged := strings.Cut(cmp.Or(asked.Name, asked.Alias), ":")
	if tagged && !slices.Contains(asked.Tags, tag) {
		asked.Tags = append(asked.Tags, tag)
	} else if len(asked.Tags) == 0 {
		asked.Tags = []string{tagOfBareName}
	}
	request := control.BuildJobRequest{Name: name, Tags: nativeTags(asked.Tags), VCPU: asked.CPUCount, MemoryMiB: asked.MemoryMB}
	if asked.MinFreeDiskMB < 0 {
		return errs.Field("minFreeDiskMb", "must not be negative")
	} else if asked.MinFreeDiskMB > control.DefaultDiskMiB {
		request.DiskMiB = &asked.MinFreeDiskMB
	}
	job, err := c.Control.AddBuildJob(c.ctx, request)
	if err != nil {
		return err
	}
	return c.reply(http.StatusAccepted, map[string]any{
		"templateID": name, "buildID": job.ID, "public": false, "names": []string{name}, "aliases": []string{name}, "tags": asked.Tags,
	})
}

func offerUpload(c *call) error {
	present, ticket, err := c.Control.OfferUpload(c.ctx, c.r.PathValue("template"), c.r.PathValue("hash"))
	if err != nil {
		return err
	}
	// It is the address by which this very client reached the server, and goes to nobody else.
	address := url.URL{Scheme: "http", Host: c.r.Host, Path: uploadPath, RawQuery: url.Values{ticketKey: {ticket}}.Encode()}
	if c.r.TLS != nil || c.r.Header.Get("X-Forwarded-Proto") == "https" {
		address.Scheme = "https"
	}
	return c.reply(http.StatusCreated, map[string]any{"present": present, "url": address.String()})
}

func receiveUpload(c *call) error {
	body := front.NewUpload(c.w, c.r)
	if err := c.Control.ReceiveUpload(c.ctx, c.r.URL.Query().Get(ticketKey), c.r.ContentLength, body); err != nil {
		return err
	}
	return c.reply(http.StatusOK, nil)
}

func startBuild(c *call) error {
	var asked buildStart
	if err := c.decode(&asked); err != nil {
		return err
	}
	request, err := asked.request()
	if err != nil {
		return err
	} else if !request.FromImage {
		request.Base = templateReference(c, request.Base)
	}
	if request.Network, err = defaultPolicy(c); err != nil {
		return err
	} else if err := c.Control.StartBuildJob(c.ctx, c.r.PathValue("template"), c.r.PathValue("build"), request); err != nil {
		return err
	}
	return c.reply(http.StatusAccepted, nil)
}

type logEntry struct {
	Timestamp time.Time        `json:"timestamp"`
	Level     control.LogLevel `json:"level"`
	Message   string           `json:"message"`
}

type buildReason struct {
	Message string `json:"message"`
	Step    string `json:"step,omitempty"`
}

// reasonOf names the step as the SDKs look it up among their stack traces.
func reasonOf(failure *errs.Error) *buildReason {
	reason := &buildReason{failure.Message, failure.Detail(build.DetailStep)}
	if reason.Step == "0" {
		reason.Step = "base"
	} else if failure.Detail("reason") == "template_not_ready" && reason.Step == "" {
		reason.Step = "finalize"
	}
	return reason
}

func getBuildStatus(c *call) error {
	offset, err := strconv.Atoi(cmp.Or(c.r.URL.Query().Get("logsOffset"), "0"))
	if err != nil {
		return errs.Field("logsOffset", "must be an integer")
	}
	job, lines, err := c.Control.BuildJob(c.ctx, c.r.PathValue("template"), c.r.PathValue("build"), offset, maxLogEntries)
	if err != nil {
		return err
	}
	entries := []logEntry{}
	for _, line := range lines {
		entries = append(entries, logEntry{line.At, line.Level, line.Text})
	}
	shown := map[string]any{"templateID": job.Name, "buildID": job.ID, "status": buildStatuses[job.State], "logs": []string{}, "logEntries": entries}
	if job.Failure != nil {
		shown["reason"] = reasonOf(job.Failure)
	}
	return c.reply(http.StatusOK, shown)
}
