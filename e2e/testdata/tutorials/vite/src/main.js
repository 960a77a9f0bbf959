document.body.append(new Date().toDateString());
