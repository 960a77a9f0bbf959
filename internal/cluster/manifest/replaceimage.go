package manifest

// ReplaceImage changes each field that names one image to name another.
func ReplaceImage(o *Object, from, to string) {
	for _, use := range Images(o) {
		if use.Ref == from {
			use.holder[use.field] = to
		}
	}
}
