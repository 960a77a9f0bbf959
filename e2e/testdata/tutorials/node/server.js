const app = require("express")();

app.get("/", (request, response) => response.send("first version"));
app.listen(8080);
