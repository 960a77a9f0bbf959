package deploy

import (
	"os"
	"time"
)

// fileMarks notices that files have been written to.
type fileMarks map[string]fileMark

type fileMark struct {
	size     int64
	modified time.Time
}

func markFiles(paths []string) fileMarks {
	marks := make(fileMarks, len(paths))
	for _, path := range paths {
		marks[path] = markOf(path)
	}
	return marks
}

func markOf(path string) fileMark {
	info, err := os.Stat(path)
	if err != nil {
		return fileMark{}
	}
	return fileMark{info.Size(), info.ModTime()}
}

// moved returns a file that has been written to, or "".
func (m fileMarks) moved() string {
	for path, mark := range m {
		if markOf(path) != mark {
			return path
		}
	}
	return ""
}
