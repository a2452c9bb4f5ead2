//! What the server serves: a tree of pages. `/` is the first, and the rest are `/page/1` and onwards.

const PAGES: u32 = 1000;
const CHILDREN: u32 = 10;

pub fn page(target: &str) -> Option<String> {
    let number = match target.split('?').next()? {
        "/" => 0,
        path => path.strip_prefix("/page/")?.parse().ok().filter(|number| (1..PAGES).contains(number))?,
    };
    let children = number * CHILDREN + 1..PAGES.min((number + 1) * CHILDREN + 1);
    let links: String = children.map(|child| format!("<a href=\"/page/{child}\">Page {child}</a>\n")).collect();
    Some(format!("<!doctype html>\n<title>Page {number}</title>\n<a href=\"/\">Home</a>\n{links}"))
}
