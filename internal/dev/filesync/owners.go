package filesync

import (
	"context"
	"fmt"
	"strconv"
	"strings"
)

// owners turns the names of COPY --chown into numbers.
type owners struct {
	read   func(ctx context.Context, path string) ([]byte, error) // from the image
	tables map[string]string
}

// lookup reads USER[:GROUP] as BuildKit does: with no group, a name has its own group, and a number is the group too.
func (o *owners) lookup(ctx context.Context, owner string) (uid, gid int, err error) {
	user, group, _ := strings.Cut(owner, ":")
	uid, err = strconv.Atoi(user)
	if err == nil || user == "" || user == "root" {
		gid = uid
	} else if uid, gid, err = o.find(ctx, "/etc/passwd", user); err != nil {
		return 0, 0, err
	}
	if group == "" {
		return uid, gid, nil
	}
	gid, err = strconv.Atoi(group)
	if err == nil || group == "root" {
		return uid, gid, nil
	}
	gid, _, err = o.find(ctx, "/etc/group", group)
	return uid, gid, err
}

// find returns the third and fourth fields of a name's line.
func (o *owners) find(ctx context.Context, table, name string) (id, group int, err error) {
	if _, known := o.tables[table]; !known {
		data, err := o.read(ctx, table)
		if err != nil {
			return 0, 0, err
		}
		o.tables[table] = string(data)
	}
	for line := range strings.Lines(o.tables[table]) {
		if fields := strings.Split(strings.TrimSpace(line), ":"); len(fields) >= 4 && fields[0] == name {
			group, _ = strconv.Atoi(fields[3]) // in /etc/group it lists the members
			id, err = strconv.Atoi(fields[2])
			return id, group, err
		}
	}
	return 0, 0, fmt.Errorf("the image's %s has no %s", table, name)
}
