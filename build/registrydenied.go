package build

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"slices"

	"github.com/containerd/containerd/v2/core/remotes/docker"
	remoteerrors "github.com/containerd/containerd/v2/core/remotes/errors"
	"github.com/distribution/reference"
)

// Quay, Artifactory and others answer 401 or 403, not 404, for a repository or tag that does not exist yet.

func denied(err error) bool {
	status, _ := errors.AsType[remoteerrors.ErrUnexpectedStatus](err)
	return errors.Is(err, docker.ErrInvalidAuthorization) || status.StatusCode == http.StatusUnauthorized || status.StatusCode == http.StatusForbidden
}

// deniedAsAbsent reports whether a look-up was denied only because there is no such image. It never
// says so of a tag in a repository that is known to exist, unless the list of tags shows it.
func (r *Registry) deniedAsAbsent(ctx context.Context, named reference.Named) bool {
	// Use no token from an earlier request, so that the login itself is tested.
	hosts, err := r.newHosts()(reference.Domain(named))
	if err != nil || len(hosts) == 0 {
		return false
	}
	host := hosts[0]
	if user, secret, err := r.login(host.Host); err != nil || user == "" && secret == "" {
		return false
	}
	base := &url.URL{Scheme: host.Scheme, Host: host.Host, Path: host.Path + "/"}
	response, err := get(ctx, host, base)
	if err != nil {
		return false
	}
	_ = response.Body.Close()
	tagged, ok := named.(reference.Tagged)
	if !ok {
		return true // if this is wrong, the push only sends content again
	}
	path := reference.Path(named)
	listed, err := listsTag(docker.WithScope(ctx, "repository:"+path+":pull"), host, base.JoinPath(path, "tags/list"), tagged.Tag())
	if status, _ := errors.AsType[remoteerrors.ErrUnexpectedStatus](err); denied(err) || status.StatusCode == http.StatusNotFound {
		_, exists := r.existing.Load(named.Name())
		return !exists
	}
	return err == nil && !listed
}

var nextLink = regexp.MustCompile(`<([^>]+)>\s*;\s*rel="?next`)

func listsTag(ctx context.Context, host docker.RegistryHost, page *url.URL, tag string) (bool, error) {
	for range 1000 {
		response, err := get(ctx, host, page)
		if err != nil {
			return false, err
		}
		var list struct{ Tags []string }
		err = json.NewDecoder(io.LimitReader(response.Body, 32<<20)).Decode(&list)
		_ = response.Body.Close()
		next := nextLink.FindStringSubmatch(response.Header.Get("Link"))
		if found := slices.Contains(list.Tags, tag); found || err != nil || next == nil {
			return found, err
		}
		if page, err = page.Parse(next[1]); err != nil {
			return false, err
		}
		page.Scheme, page.Host = host.Scheme, host.Host // the login is for this host alone
	}
	return false, errors.New("the registry sends more pages of tags than shipit reads")
}

// get answers the registry's challenge. Any status but 200 is an error.
func get(ctx context.Context, host docker.RegistryHost, address *url.URL) (*http.Response, error) {
	var refusals []*http.Response
	for {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
		if err == nil {
			err = host.Authorizer.Authorize(ctx, request)
		}
		if err != nil {
			return nil, err
		}
		response, err := host.Client.Do(request)
		if err != nil || response.StatusCode == http.StatusOK {
			return response, err
		}
		err = remoteerrors.NewUnexpectedStatusErr(response)
		_ = response.Body.Close()
		refusals = append(refusals, response)
		if response.StatusCode != http.StatusUnauthorized || len(refusals) > 1 || host.Authorizer.AddResponses(ctx, refusals) != nil {
			return nil, err
		}
	}
}

type pushingKey struct{}

// pushChecks turns the denial of a push's check for what is there into "not there". containerd's
// client would give up; this way, the write that follows decides.
type pushChecks struct{ next http.RoundTripper }

func (p pushChecks) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := p.next.RoundTrip(request)
	if err != nil || request.Method != http.MethodHead || request.Context().Value(pushingKey{}) == nil {
		return response, err
	}
	if response.StatusCode == http.StatusForbidden || response.StatusCode == http.StatusUnauthorized && request.Header.Get("Authorization") != "" {
		response.StatusCode = http.StatusNotFound
	}
	return response, nil
}
