package replay

import (
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

// findCarried finds the values that the chart reads from its own live Secrets and writes back.
func (r *replayer) findCarried() {
	standIns := map[Place]string{}
	for _, place := range r.places {
		if text := r.text[place]; slices.Contains(r.lookedUp, place.Object) && strings.HasPrefix(place.Field, "data.") && text != "" {
			standIns[place] = standInFor(text)
		}
	}
	if len(standIns) == 0 {
		return
	}
	varied, err := r.vary(nil, func(secret *manifest.Object) {
		key := manifest.KeyOf(secret)
		secret.Object = rewrite(secret, func(field, text string) string {
			if place := (Place{key, field}); standIns[place] != "" && r.text[place] == text {
				return standIns[place]
			}
			return text
		}).Object
	})
	if err != nil {
		return // the chart checks what it finds, so its own rules keep those values
	}
	texts := r.texts(varied.Output)
	for _, place := range r.places {
		if standIns[place] == "" || texts[place] != standIns[place] {
			continue
		}
		var draw Draw
		for _, other := range r.places {
			if strings.Contains(texts[other], standIns[place]) {
				draw.Landed = append(draw.Landed, Landing{other, strings.TrimSuffix(r.text[place], "\n")})
			}
		}
		r.carried = append(r.carried, draw)
	}
	for _, c := range r.changedDigests(varied) {
		c.ofCarried = c.ofCarried || len(r.carried) > 0
	}
}

// standInFor returns another text that a chart will take for the same sort of thing.
func standInFor(text string) string {
	if parseCertificate(text) != nil {
		value, _ := sprigCertificate("genCAWithKey", "stand-in", 1, quickKey()) // the arguments are valid
		return string(value.Text)
	}
	if pemBlock.MatchString(text) {
		return quickKey()
	}
	return alphanumeric(max(len(text)/4*4, 16)) // which is also valid base64
}
