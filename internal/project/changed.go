package project

import (
	"os"
	"time"
)

// ChangedError means that the source changed while it was being read, so no tag or snapshot would describe it.
type ChangedError struct {
	What string
	// Reverted says that the edit was undone. The build may still have read the edited content.
	Reverted bool
}

func (e *ChangedError) Error() string {
	if e.Reverted {
		return e.What + " changed during the build, and changed back"
	}
	return e.What + " changed during the build"
}

// CheckUnchanged returns a ChangedError if deploy.yaml or a manifest has been written to since it was read.
func (t *Tree) CheckUnchanged() error {
	for path, stamp := range t.stamps {
		if stampOf(path) != stamp {
			return &ChangedError{What: t.Project.Relative(path)}
		}
	}
	return nil
}

type fileStamps map[string]fileStamp

type fileStamp struct {
	size     int64
	modified time.Time
}

func stampFiles(paths []string) fileStamps {
	stamps := make(fileStamps, len(paths))
	for _, path := range paths {
		stamps[path] = stampOf(path)
	}
	return stamps
}

func stampOf(path string) fileStamp {
	info, err := os.Stat(path)
	if err != nil {
		return fileStamp{}
	}
	return fileStamp{info.Size(), info.ModTime()}
}
